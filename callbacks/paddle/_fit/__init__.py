"""The callbacks for `paddle.Model`."""
