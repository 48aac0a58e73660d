# The orders of keeper.sh, for PostgreSQL.
export PGDATA="$1/data" PGHOST=127.0.0.1 PGUSER=postgres

init() { "$bin/initdb" --username=postgres --auth=trust --encoding=UTF8 --locale=C --no-sync; }
start() { PGPORT=$port "$bin/pg_ctl" start --log="$home/server.log"; }
stop() { "$bin/pg_ctl" stop --mode=immediate; }
create() { PGPORT=$port "$bin/createdb" "$name"; }
