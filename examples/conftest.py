# The plug-in is a package of its own, with its own environment: tox -e visdom
collect_ignore = ["visdom_backend"]
