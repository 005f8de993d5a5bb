"""Real databases for the tests: a SQLite file, and a private MariaDB or MySQL server."""

import os
import shutil
import socket
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pymysql
import pytest

from tests.running import wait_for

# The least helpful settings that a server can have.
HOSTILE = [
    "--character-set-server=latin1",
    "--sql-mode=NO_BACKSLASH_ESCAPES,ANSI_QUOTES",
    "--default-time-zone=+05:00",
    "--default-storage-engine=MyISAM",
    "--max-allowed-packet=8M",
    "--innodb-flush-log-at-trx-commit=2",
]


def unavailable(reason):
    (pytest.fail if os.environ.get("STREAMER_TEST_ALL") else pytest.skip)(reason)


def program(*names, hint):
    path = os.environ["PATH"] + ":/usr/sbin"
    return next(filter(None, (shutil.which(name, path=path) for name in names)), None) or unavailable(hint)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Server:
    """Listens on loopback only, and has a root without a password."""

    def __init__(self, folder, options=HOSTILE):
        hint = "install mariadb-server, or name a server in STREAMER_TEST_MYSQL_URL"
        self.folder, self.port = Path(folder), free_port()
        self.socket = self.folder / "socket"
        binary = program("mariadbd", "mysqld", hint=hint)
        common = [
            "--no-defaults",
            f"--datadir={self.folder / 'data'}",
            *["--user=root"] * (os.geteuid() == 0),
        ]
        if b"MariaDB" in subprocess.check_output([binary, "--version"]):
            installer = program("mariadb-install-db", hint=hint)
            install = [installer, *common, "--auth-root-authentication-method=normal", "--skip-test-db"]
        else:
            install = [binary, *common, "--initialize-insecure"]
        subprocess.run(install, check=True, capture_output=True)
        self.command = [
            binary,
            *common,
            "--bind-address=127.0.0.1",
            f"--port={self.port}",
            f"--socket={self.socket}",
        ]
        self.command += [f"--tmpdir={self.folder}", *options]
        self.url = f"mysql://root@127.0.0.1:{self.port}"
        self.start()

    def start(self, *options):
        with open(self.folder / "log", "ab") as log:
            self.process = subprocess.Popen([*self.command, *options], stdout=log, stderr=log)
        wait_for(self._answers, 60)

    def stop(self):
        self.process.kill()
        self.process.wait()

    def _answers(self):
        assert self.process.poll() is None, (self.folder / "log").read_text()
        try:
            connect(self.url).close()
        except pymysql.OperationalError:
            return False
        return True


def connect(url):
    parts = urlsplit(url)
    return pymysql.connect(
        host=parts.hostname,
        port=parts.port or 3306,
        user=unquote(parts.username),
        password=unquote(parts.password or ""),
        database=parts.path[1:] or None,
        autocommit=True,
        sql_mode="STRICT_ALL_TABLES,ANSI_QUOTES",
        init_command="SET time_zone = '+00:00', default_storage_engine = InnoDB",
    )


class MySql:
    kind = "mysql"

    def __init__(self, server_url, name):
        self.url, self.name = f"{server_url}/{name}", name
        with closing(connect(server_url)) as connection:
            connection.query(f"CREATE DATABASE {name}")

    def sql(self, *statements):
        with closing(connect(self.url)) as connection, connection.cursor() as cursor:
            for statement in statements:
                cursor.execute(statement)
            self.columns = [column[0] for column in cursor.description or ()]
            return list(cursor.fetchall())

    def tables(self):
        return sorted(name for (name,) in self.sql("SHOW TABLES"))


class Sqlite:
    kind = "sqlite"
    url = "out.db"

    def sql(self, *statements):
        with closing(sqlite3.connect(self.url, isolation_level=None)) as connection:
            for statement in statements:
                cursor = connection.execute(statement)
            self.columns = [column[0] for column in cursor.description or ()]
            return cursor.fetchall()

    def tables(self):
        return sorted(name for (name,) in self.sql("SELECT name FROM sqlite_master WHERE type = 'table'"))
