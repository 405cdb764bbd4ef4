# The tests start their own server, and check the metrics with its promtool.
debian_package prometheus
