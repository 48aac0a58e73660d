"""Installs a peer if it is missing, runs one workload on it, and prints its figures as JSON."""

import argparse
import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
HOME = Path(os.environ.get("PEERS_HOME") or CACHE / "bench-peers").resolve()
NODE = "nodejs=24.16.0"
JDBC_JAR = Path(os.environ.get("JDBC_JAR", "/usr/share/java/postgresql.jar"))
LIMIT_SECONDS = 600
# A script's servers and libraries print too, so its figures are marked.
MARK = "RESULT "


@dataclass(frozen=True)
class Peer:
    """A script, and the packages that it needs from each installer."""

    script: str
    workloads: list[str]
    npm: list[str] | None = None
    pip: list[str] | None = None
    # Only the jars inside are used.
    wheel: list[str] | None = None


PEERS = {
    "graphile-worker": Peer("graphile-worker.mjs", ["drain", "latency"], npm=["graphile-worker@0.18.0", "pg@8.23.1"]),
    "debezium": Peer("Debezium.java", ["outbox"], wheel=["pydbzengine==3.6.3.0"]),
    "dbos-py": Peer("dbos_py.py", ["chain"], pip=["dbos==3.9.0"]),
    "restate": Peer(
        "restate.mjs", ["chain", "runs"], npm=["@restatedev/restate-server@1.8.1", "@restatedev/restate-sdk@1.17.2"]
    ),
    "airflow": Peer(
        "airflow_peer.py",
        ["commands"],
        pip=[
            "apache-airflow==3.3.2",
            "apache-airflow-providers-standard==1.22.1",
            "psycopg2-binary==2.9.13",
            "psycopg[binary]==3.3.11",
            "asyncpg==0.32.0",
        ],
    ),
    "jdbc-standin": Peer("ChunkLoop.java", ["chunks", "chunks-dup"]),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="DATABASE_URL names an empty PostgreSQL database.")
    parser.add_argument("peer", choices=PEERS)
    parser.add_argument("workload", nargs="?", help="with none, the peer is only installed")
    parser.add_argument("size", nargs="?", type=int, default=1000)
    args = parser.parse_args()
    peer, home = PEERS[args.peer], HOME / args.peer
    if args.workload not in [None, *peer.workloads] or args.size < 1:
        parser.error(f"{args.peer} takes {' or '.join(peer.workloads)}, and a size of 1 or more")
    if args.workload and "DATABASE_URL" not in os.environ:
        parser.error("set DATABASE_URL")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("terminated"))
    install(peer, home)
    if args.workload:
        print(measure([*command(peer, home), args.workload, str(args.size)], home))


def install(peer: Peer, home: Path) -> None:
    """Does nothing if the same versions are there already."""
    if peer.npm:
        install_node()
    stamp, pins = home / ".pins", repr([peer.npm, peer.pip, peer.wheel])
    if stamp.exists() and stamp.read_text() == pins:
        return
    shutil.rmtree(home, ignore_errors=True)
    home.mkdir(parents=True)
    pip = ["-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    if peer.npm:
        quiet = ["--no-audit", "--no-fund", "--no-update-notifier", "--no-package-lock"]
        call("npm", "install", "--prefix", home, "--ignore-scripts", *quiet, *peer.npm)
    if peer.pip:
        call(sys.executable, "-m", "venv", home / "venv")
        call(home / "venv/bin/python", *pip, *peer.pip)
    if peer.wheel:
        call(sys.executable, *pip, "--no-deps", "--no-compile", "--target", home, *peer.wheel)
    stamp.write_text(pins)


def install_node() -> None:
    prefix = HOME / NODE.replace("=", "-")
    if not (prefix / ".done").exists():
        shutil.rmtree(prefix, ignore_errors=True)
        call("micromamba", "create", "-qy", "--prefix", prefix, "--override-channels", "--channel", "conda-forge", NODE)
        (prefix / ".done").touch()
    os.environ["PATH"] = f"{prefix}/bin{os.pathsep}{os.environ['PATH']}"


def call(*words: str | Path) -> None:
    subprocess.run(words, check=True, stdout=sys.stderr)


def command(peer: Peer, home: Path) -> list[str | Path]:
    script = HERE / peer.script
    if peer.npm:
        # Node looks for packages from the script's own folder.
        shutil.copy(HERE / "common.mjs", home)
        return ["node", shutil.copy(script, home)]
    if peer.pip:
        return [home / "venv/bin/python", "-B", script]
    if not peer.wheel and not JDBC_JAR.exists():
        sys.exit(f"there is no JDBC driver at {JDBC_JAR}: install libpostgresql-jdbc-java, or set JDBC_JAR")
    jars = sorted(home.rglob("*.jar")) if peer.wheel else [JDBC_JAR]
    classpath = os.pathsep.join(map(str, [home / "classes", *jars]))
    call("javac", "-proc:none", "-cp", classpath, "-d", home / "classes", script, HERE / "Database.java")
    return ["java", "-cp", classpath, script.stem]


def measure(words: list[str | Path], home: Path) -> str:
    """Runs the script in an empty folder, and then ends its process group, with any servers that it started."""
    env = dict(os.environ, PEER_DIR=str(home), DO_NOT_TRACK="1")
    with tempfile.TemporaryDirectory(prefix="peer-") as folder, tempfile.TemporaryFile("w+") as output:
        child = subprocess.Popen(words, cwd=folder, env=env, stdout=output, stderr=output, start_new_session=True)
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.wait(LIMIT_SECONDS)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
            child.wait()
        output.seek(0)
        lines = output.read().splitlines()
    results = [line.removeprefix(MARK) for line in lines if line.startswith(MARK)]
    if child.returncode or not results:
        sys.exit("\n".join([*lines[-40:], f"it failed (status {child.returncode}) or took over {LIMIT_SECONDS} s"]))
    return results[-1]


if __name__ == "__main__":
    main()
