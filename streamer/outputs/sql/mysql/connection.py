"""One session with the server, with known settings, that never waits for ever."""

from contextlib import suppress
from typing import Any

import aiomysql
import anyio
from pymysql.constants import CLIENT
from pymysql.err import MySQLError

from streamer.errors import DeniedError, OutputError, first_failure
from streamer.outputs.sql.mysql.address import Address

_SETTINGS = (
    "SET NAMES utf8mb4, time_zone = '+00:00', wait_timeout = 2147483, lock_wait_timeout = 60, "
    "sql_mode = 'STRICT_ALL_TABLES,NO_ZERO_DATE,NO_ZERO_IN_DATE,NO_AUTO_VALUE_ON_ZERO,NO_ENGINE_SUBSTITUTION', "
    "sql_safe_updates = 0, sql_select_limit = 18446744073709551615, foreign_key_checks = 1, unique_checks = 1"
)

_ROW_ERRORS = {
    *(1048, 1062, 1169, 1586, 1859),  # a null, or a key that is taken
    *(1264, 1265, 1292, 1300, 1366, 1367, 1406, 1411, 1416, 1690, 1918, 3140, 3141, 3157),  # a bad value
    *(1216, 1217, 1451, 1452, 3819, 4025),  # a foreign key or a CHECK
    *(1118, 1242, 1526, 1644),  # too large for InnoDB, our own guard, no partition, a trigger's SIGNAL
}
_DENIALS = {1044, 1142, 1143, 1227}
# No answer; out of connections, space or patience; shutting down; read-only.
_PASSING_ERRORS = {0, 1021, 1040, 1047, 1053, 1114, 1203, 1205, 1213, 1290, 1836, 1927}


class ServerError(OutputError):
    """An error from the server or the connection. `code` is MySQL's number for it, or 0."""

    def __init__(self, address: Address, code: int, text: str) -> None:
        super().__init__(f"cannot write to {address.name}: {text}")
        self.code = code
        self.text = text
        self.may_pass = code in _PASSING_ERRORS or 2000 <= code < 3000
        self.is_about_a_row = code in _ROW_ERRORS


class _ServerDeniedError(ServerError, DeniedError):
    pass


class _Client(aiomysql.Connection):  # type: ignore[misc]
    """aiomysql goes on without TLS if the server offers none, and sends a clear password if asked."""

    address: Address

    async def _request_authentication(self) -> None:
        if not self.server_capabilities & CLIENT.SSL:
            if self.address.requires_tls:
                raise ServerError(self.address, 0, "the server offers no TLS, which ssl-mode requires")
            self.client_flag &= ~CLIENT.SSL
        self.client_flag &= ~CLIENT.MULTI_STATEMENTS
        if self._server_auth_plugin == "mysql_clear_password":  # The server must then ask for it.
            self._client_auth_plugin = "mysql_native_password"
        await super()._request_authentication()

    async def _process_auth(self, plugin_name: bytes, auth_packet: object) -> None:
        if plugin_name == b"mysql_clear_password" and not self._secure:
            raise ServerError(self.address, 0, "the server asks for the password in clear text, without TLS")
        await super()._process_auth(plugin_name, auth_packet)


def quote(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


def literal(text: str) -> str:
    return "'" + text.replace("\\", "\\\\").replace("'", "''") + "'"


class Connection:
    """It commits each statement, unless a transaction has been begun."""

    def __init__(self, address: Address) -> None:
        self._address = address
        self._id = 0
        self._client = _Client(
            host=address.host,
            port=address.port,
            user=address.user,
            password=address.password.encode(errors="surrogateescape").decode("latin-1"),  # aiomysql's codec
            db=address.database,
            unix_socket=address.unix_socket,
            ssl=address.tls_context(),
            charset="utf8mb4",
            autocommit=True,
        )
        self._client.address = address

    async def open(self) -> None:
        try:
            with anyio.fail_after(self._address.timeout):
                await self._client._connect()
                await self._client.query(_SETTINGS)
                await self._client.query("SELECT CONNECTION_ID()")
        except TimeoutError:
            raise self._silence() from None
        except MySQLError as error:
            raise self._failure(error) from None
        self._id = self._client._result.rows[0][0]

    def close(self) -> None:
        """Rolls back what is not committed."""
        if writer := self._client._writer:
            writer.transport.abort()
        self._client.close()

    async def quit(self) -> None:
        """Closes politely, so that the server logs no aborted connection."""
        with anyio.move_on_after(1, shield=True), suppress(MySQLError, OSError):
            await self._client.ensure_closed()
        self.close()

    async def execute(self, sql: str | bytes) -> int:
        """Returns the number of rows changed."""
        with first_failure():
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._watch)
                try:
                    changed: int = await self._client.query(sql)
                except MySQLError as error:
                    raise self._failure(error) from None
                tasks.cancel_scope.cancel()
        return changed

    async def rows(self, sql: str) -> list[tuple[Any, ...]]:
        await self.execute(sql)
        rows = self._client._result.rows
        return [tuple(v.decode() if isinstance(v, bytes) else v for v in row) for row in rows]

    async def _watch(self) -> None:
        """A statement may take as long as it likes, while the server confirms that it is at work on it."""
        while True:
            await anyio.sleep(self._address.timeout)
            probe = Connection(self._address)
            try:
                await probe.open()
                with anyio.fail_after(self._address.timeout):
                    sql = f"SELECT 1 FROM information_schema.processlist WHERE id = {self._id} AND command != 'Sleep'"
                    is_working = await probe._client.query(sql)
            except ServerError as error:
                is_working = error.code in (1040, 1203, 1226)  # It answers, but has no connection to spare.
            except (TimeoutError, MySQLError):
                is_working = False
            finally:
                await probe.quit()
            if not is_working:
                await anyio.sleep(min(1, self._address.timeout))  # The answer may be on its way.
                raise self._silence()

    def _silence(self) -> ServerError:
        text = f"the server has not answered for {self._address.timeout:g} s (the URL's timeout option)"
        return ServerError(self._address, 0, text)

    def _failure(self, error: MySQLError) -> ServerError:
        match error.args:
            case (int(code), str(text)):
                cause = error.__cause__ if isinstance(error.__cause__, OSError) else None
                kind = _ServerDeniedError if code in _DENIALS else ServerError
                return kind(self._address, code, f"{text} ({cause})" if cause else text)
            case _:
                return ServerError(self._address, 0, f"the connection was lost ({error})")
