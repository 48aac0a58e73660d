# The orders of keeper.sh, for PgBouncer.
# An unpacked package does not look for its libraries beside it.
for libraries in "$2"/../lib/*-linux-*; do
    [ "$2" = /usr/sbin ] || export LD_LIBRARY_PATH="$libraries${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
done

start() {
    { cat settings.ini; echo "listen_port = $port"; } >pgbouncer.ini
    : >server.log
    "$bin/pgbouncer" pgbouncer.ini 2>>server.log &
    server=$!
    until grep -q 'process up' server.log; do
        kill -0 "$server" && ! grep -q FATAL server.log || return 1
        sleep 0.02
    done
}
stop() { kill -KILL "$server"; wait "$server" || true; }
