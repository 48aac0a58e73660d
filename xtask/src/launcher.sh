#!/bin/sh
# Runs the unpacked PostgreSQL program of the same name, with the libraries that were unpacked beside it.
root=${0%/*}/../root
for libraries in "$root"/usr/lib/*-linux-* "$root"/lib/*-linux-*; do
    export LD_LIBRARY_PATH="$libraries${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
done
exec "$root"/usr/lib/postgresql/*/bin/"${0##*/}" "$@"
