use std::{collections::HashMap, error::Error as _, sync::Arc, time::Duration};

use bytes::BytesMut;
use postgres::{
    Client, Config, NoTls, Statement,
    config::SslMode,
    types::{IsNull, ToSql, Type, to_sql_checked},
};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::{Cell, Mode, Param, Row, Sql, insert_statement};
use crate::{Error, Result};

const MAX_ROWS_PER_INSERT: usize = 256;
const MAX_CACHED_STATEMENTS: usize = 256;
const SNAPSHOT: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY";
/// The key of the lock that makes writers take turns, as they do on SQLite. Each schema has its own.
const TURN: &str = "hashtext('kanmon'), hashtext(current_schema())";
/// The key of the lock that all writers share.
const WRITING: &str = "hashtext('kanmon writing'), hashtext(current_schema())";

struct Postgres {
    client: Client,
    statements: HashMap<String, Statement>,
    /// After a failed statement PostgreSQL answers `COMMIT` with a rollback, and calls that success.
    has_failed: bool,
}

pub(super) fn connect(url: &str, tls: fn() -> Arc<rustls::ClientConfig>) -> Result<Box<dyn Sql>> {
    // Providers hand out URLs with these modes, which the driver lacks. `require` verifies all they ask for.
    let url =
        url.replace("sslmode=verify-full", "sslmode=require").replace("sslmode=verify-ca", "sslmode=require");
    let mut config: Config = url.parse()?;
    config.connect_timeout(Duration::from_secs(5)).tcp_user_timeout(Duration::from_secs(15));
    config.keepalives_idle(Duration::from_secs(15)).application_name("kanmon");
    let secure = || config.connect(MakeRustlsConnect::new(Arc::unwrap_or_clone(tls())));
    let mut client = match config.get_ssl_mode() {
        SslMode::Disable => config.connect(NoTls)?,
        // As in libpq, this mode asks for no proof of the server, and must not fail for want of one.
        SslMode::Prefer => secure().or_else(|_| config.connect(NoTls))?,
        _ => secure()?,
    };
    // A replica that freezes inside a transaction must not hold up the others for long.
    client.batch_execute("SET idle_in_transaction_session_timeout = '20s'; SET lock_timeout = '30s'")?;
    Ok(Box::new(Postgres { client, statements: HashMap::new(), has_failed: false }))
}

impl From<postgres::Error> for Error {
    fn from(error: postgres::Error) -> Self {
        let cause = error.source().map(|cause| format!(": {cause}")).unwrap_or_default();
        Self::Unavailable(format!("PostgreSQL: {error}{cause}"))
    }
}

impl ToSql for Param<'_> {
    fn to_sql(
        &self,
        kind: &Type,
        out: &mut BytesMut,
    ) -> std::result::Result<IsNull, Box<dyn std::error::Error + Sync + Send>> {
        match *self {
            Self::Null => Ok(IsNull::Yes),
            Self::Int(number) if *kind == Type::INT4 => i32::try_from(number)?.to_sql(kind, out),
            Self::Int(number) => number.to_sql_checked(kind, out),
            Self::Text(text) => text.to_sql_checked(kind, out),
            Self::Blob(bytes) => bytes.to_sql_checked(kind, out),
        }
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

impl Postgres {
    fn attempt<T>(
        &mut self,
        text: &str,
        send: impl FnOnce(&mut Client, &Statement) -> Result<T>,
    ) -> Result<T> {
        if std::mem::replace(&mut self.has_failed, true) {
            return Err(Error::Unavailable("PostgreSQL: an earlier statement failed".to_owned()));
        }
        let statement = self.prepare(text)?;
        send(&mut self.client, &statement).inspect(|_| self.has_failed = false)
    }

    fn prepare(&mut self, text: &str) -> Result<Statement> {
        if let Some(statement) = self.statements.get(text) {
            return Ok(statement.clone());
        }
        if self.statements.len() >= MAX_CACHED_STATEMENTS {
            self.statements.clear();
        }
        let statement = self.client.prepare(&text.replace('?', "$"))?;
        self.statements.insert(text.to_owned(), statement.clone());
        Ok(statement)
    }
}

fn borrowed<'a>(params: &'a [Param]) -> Vec<&'a (dyn ToSql + Sync)> {
    params.iter().map(|param| param as _).collect()
}

fn cell(row: &postgres::Row, index: usize) -> Result<Cell> {
    let cell = match *row.columns()[index].type_() {
        Type::INT8 => row.try_get::<_, Option<i64>>(index)?.map(Cell::Int),
        Type::INT4 => row.try_get::<_, Option<i32>>(index)?.map(|number| Cell::Int(number.into())),
        Type::BYTEA => row.try_get::<_, Option<Vec<u8>>>(index)?.map(Cell::Blob),
        _ => row.try_get::<_, Option<String>>(index)?.map(Cell::Text),
    };
    Ok(cell.unwrap_or(Cell::Null))
}

impl Sql for Postgres {
    fn begin(&mut self, mode: Mode) -> Result<()> {
        let writing = format!("SELECT pg_advisory_xact_lock_shared({WRITING})");
        self.script(&match mode {
            Mode::Read | Mode::Scan => SNAPSHOT.to_owned(),
            Mode::Append => format!("BEGIN ISOLATION LEVEL READ COMMITTED; {writing}"),
            Mode::Light | Mode::Durable => {
                format!(
                    "BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock({TURN}); {writing}"
                )
            }
        })
    }

    /// Writers commit out of the order of their ids, so the snapshot is taken at a moment with none.
    fn begin_scan(&mut self) -> Result<()> {
        self.script(&format!(
            "BEGIN; SELECT pg_advisory_lock({WRITING}); COMMIT; {SNAPSHOT}; SELECT pg_advisory_unlock({WRITING})"
        ))
    }

    fn script(&mut self, statements: &str) -> Result<()> {
        let statements = statements.replace("{id}", "BIGINT GENERATED BY DEFAULT AS IDENTITY PRIMARY KEY");
        Ok(self.client.batch_execute(&statements.replace("{blob}", "BYTEA"))?)
    }

    fn execute(&mut self, statement: &str, params: &[Param]) -> Result<u64> {
        self.attempt(statement, |client, statement| Ok(client.execute(statement, &borrowed(params))?))
    }

    fn query(&mut self, statement: &str, params: &[Param]) -> Result<Vec<Row>> {
        let rows =
            self.attempt(statement, |client, statement| Ok(client.query(statement, &borrowed(params))?))?;
        let convert = |row: &postgres::Row| {
            Ok(Row((0..row.len()).map(|index| cell(row, index)).collect::<Result<Vec<_>>>()?.into_iter()))
        };
        rows.iter().map(convert).collect()
    }

    fn insert(&mut self, table: &str, width: usize, values: &[Param]) -> Result<()> {
        let mut chunks = values.chunks(width * MAX_ROWS_PER_INSERT);
        chunks.try_for_each(|chunk| {
            self.execute(&insert_statement(table, width, chunk.len() / width), chunk).map(drop)
        })
    }

    fn has_table(&mut self, name: &str) -> Result<bool> {
        let count = "SELECT count(*) FROM pg_tables WHERE schemaname = current_schema() AND tablename = ?1";
        Ok(self.query_int(count, &[name.into()])? > 0)
    }
}
