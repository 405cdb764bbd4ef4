# The tests start a session bus and a Secret Service of their own.
debian_package dbus
debian_package gnome-keyring
