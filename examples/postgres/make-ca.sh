#!/bin/sh
# Makes ca.pem and ca.key in this folder: a CA for the gateway, and for nothing else.
set -eu
test ! -e ca.key || { echo "ca.key exists already" >&2 && exit 1; }
openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 730 \
  -subj "/CN=perpro database logins" -addext "keyUsage=critical,keyCertSign" \
  -keyout ca.key -out ca.pem
