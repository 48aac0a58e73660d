# Keeps one PostgreSQL cluster in the folder $1, with the programs in $2.
#
# Reads one order a line and answers with its exit status. The end of input means that the test process is gone,
# however it died. Orders run here, one at a time, so that cleaning up cannot overtake a server that is starting.
home=$1 bin=$2
export PGDATA="$home/data" PGHOST=127.0.0.1 PGUSER=postgres

stop() { "$bin/pg_ctl" stop --mode=immediate; }

trap 'stop >/dev/null; cd /; rm -rf "$home"' EXIT
trap exit HUP INT PIPE TERM

while read -r order port name; do
    case $order in
        init) "$bin/initdb" --username=postgres --auth=trust --encoding=UTF8 --locale=C --no-sync ;;
        start) PGPORT=$port "$bin/pg_ctl" start --log="$home/server.log" ;;
        stop) stop ;;
        create) PGPORT=$port "$bin/createdb" "$name" ;;
        *) false ;;
    esac </dev/null >"$home/order.log" 2>&1
    echo $?
done
