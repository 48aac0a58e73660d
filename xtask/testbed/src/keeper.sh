# Keeps one server in the folder $1, with the programs in $2. The server's own script defines what each order does.
#
# Reads one order a line and answers with its exit status. The end of input means that the test process is gone,
# however it died. Orders run here, one at a time, so that cleaning up cannot overtake a server that is starting.
home=$1 bin=$2

trap 'stop >/dev/null; cd /; rm -rf "$home"' EXIT
trap exit HUP INT PIPE TERM

while read -r order port name; do
    "$order" </dev/null >"$home/order.log" 2>&1
    echo $?
done
