//! Hands a PostgreSQL connection from one transaction straight to the next.
//!
//! The pool pings each connection that comes back, which is one more round trip, and lends out the coldest first.

use std::{
    ops::{Deref, DerefMut},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use sqlx::{PgConnection, PgPool, Postgres, pool::PoolConnection};

/// A pool, and at most one of its connections kept at hand.
#[derive(Clone)]
pub(crate) struct Connections {
    pool: PgPool,
    shelf: Arc<Mutex<Shelf>>,
    /// Whether the pool is an application's, which closes it itself and must get every connection back.
    is_borrowed: bool,
}

#[derive(Default)]
struct Shelf {
    spare: Option<PoolConnection<Postgres>>,
    /// Callers in the pool's queue, who would never see a spare.
    waiting: usize,
}

/// A connection on loan.
pub(crate) struct Lent {
    connection: Option<PoolConnection<Postgres>>,
    from: Connections,
    is_idle: bool,
}

struct Waiting<'a>(&'a Connections);

impl Connections {
    pub(super) fn new(pool: PgPool) -> Self {
        Self { pool, shelf: Arc::default(), is_borrowed: false }
    }

    pub(super) fn borrowed(pool: PgPool) -> Self {
        Self { is_borrowed: true, ..Self::new(pool) }
    }

    pub(super) async fn acquire(&self) -> sqlx::Result<Lent> {
        let connection = match self.spare_or_wait() {
            Ok(spare) => spare,
            Err(_waiting) => self.pool.acquire().await?,
        };
        Ok(Lent { connection: Some(connection), from: self.clone(), is_idle: false })
    }

    pub(crate) fn options(&self) -> Arc<sqlx::postgres::PgConnectOptions> {
        self.pool.connect_options()
    }

    pub(super) async fn close(&self) {
        if self.is_borrowed {
            return;
        }
        let closed = self.pool.close();
        self.shelf().spare = None;
        closed.await;
    }

    fn spare_or_wait(&self) -> Result<PoolConnection<Postgres>, Waiting<'_>> {
        let mut shelf = self.shelf();
        shelf.spare.take().ok_or_else(|| {
            shelf.waiting += 1;
            Waiting(self)
        })
    }

    fn shelf(&self) -> MutexGuard<'_, Shelf> {
        self.shelf.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.shelf().waiting -= 1;
    }
}

impl Lent {
    /// Says that its transaction has ended and every reply is read, so that it needs no ping.
    pub(super) fn set_idle(&mut self) {
        self.is_idle = true;
    }

    /// Has it closed once it is dropped, which stops its statement and rolls back.
    pub(super) fn close_on_drop(&mut self) {
        self.connection.iter_mut().for_each(PoolConnection::close_on_drop);
    }
}

impl Deref for Lent {
    type Target = PgConnection;

    fn deref(&self) -> &PgConnection {
        self.connection.as_ref().expect("only dropping takes the connection")
    }
}

impl DerefMut for Lent {
    fn deref_mut(&mut self) -> &mut PgConnection {
        self.connection.as_mut().expect("only dropping takes the connection")
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        let mut shelf = self.from.shelf();
        let may_keep = !self.from.is_borrowed && !self.from.pool.is_closed();
        if self.is_idle && shelf.waiting == 0 && shelf.spare.is_none() && may_keep {
            shelf.spare = self.connection.take();
        }
    }
}
