# The example deployment starts its own server. Debian keeps the program off a user's PATH.
debian_package nginx-light
export PATH="$PATH:/usr/sbin"
