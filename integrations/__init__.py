"""The service side: one `Backend` per tracker."""
