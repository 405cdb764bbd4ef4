# The tests start their own server.
debian_package redis-server
