# The orders of keeper.sh, for MariaDB or MySQL.
export PATH="$2:$2/../bin:$PATH"
# An unpacked package does not look for its libraries beside it.
for libraries in "$2"/../lib/*-linux-* "$2"/../../lib/*-linux-*; do
    [ "$2" = /usr/sbin ] || export LD_LIBRARY_PATH="$libraries${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
done
if [ -x "$2/mariadbd" ]; then flavour=mariadb; else flavour=mysql; fi

client() { "$flavour" --no-defaults --socket="$home/socket" --user=root --execute="$1"; }

init() {
    if [ "$flavour" = mariadb ]; then
        mariadb-install-db --defaults-file="$home/my.cnf" --basedir="${bin%/*}" --datadir="$home/data" \
            --auth-root-authentication-method=normal --skip-test-db --force
    else
        # MySQL would listen on a second port, on every interface.
        echo 'mysqlx = off' >>"$home/my.cnf"
        "$bin/mysqld" --defaults-file="$home/my.cnf" --datadir="$home/data" --initialize-insecure
    fi
}

start() {
    "$bin/${flavour}d" --defaults-file="$home/my.cnf" --basedir="${bin%/*}" --datadir="$home/data" --tmpdir="$home" \
        --socket="$home/socket" --port="$port" >>"$home/server.log" 2>&1 &
    server=$!
    until client 'do 1'; do
        kill -0 "$server" || return
        sleep 0.1
    done
}

stop() {
    kill -9 "$server" && wait "$server"
    server=
}

create() { client "create database $name"; }
