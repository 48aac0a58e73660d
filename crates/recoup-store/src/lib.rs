//! Recoup's SQL and migrations, on SQLite and PostgreSQL.
