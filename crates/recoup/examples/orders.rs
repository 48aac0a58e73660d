//! An order service: it reserves stock before the commit, asks for payment and mail after it, releases the stock on a
//! rollback, and reports on completion.
//!
//!     cargo run --example orders

use std::{
    path::Path,
    sync::{Arc, Mutex},
};

use recoup::{
    Destination, Engine, Project,
    outbox::{BoxError, Listeners, Message, Received, Transaction, Transactions},
    sqlx::{self, Sqlite, SqlitePool},
};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
struct OrderPlaced {
    id: i64,
    quantity: i64,
}

/// The domain code. It knows of no stock, payment or mail.
async fn place_order(tx: &mut Transaction<Sqlite>, id: i64, quantity: i64) -> sqlx::Result<()> {
    sqlx::query("insert into orders values ($1, $2)").bind(id).bind(quantity).execute(&mut **tx).await?;
    tx.publish(OrderPlaced { id, quantity });
    Ok(())
}

/// Stands for the warehouse, the payment service, the mail server and the dashboard: it notes what each is asked.
#[derive(Clone, Default)]
struct Services(Arc<Mutex<Vec<String>>>);

impl Services {
    fn ask(&self, request: String) -> impl Future<Output = Result<(), BoxError>> + use<> {
        self.0.lock().unwrap().push(request);
        async { Ok(()) }
    }
}

fn listeners(services: &Services) -> Listeners<Sqlite> {
    let [reserve, release, mail, report] = [(); 4].map(|()| services.clone());
    Listeners::<Sqlite>::new()
        .before_commit(move |order: &OrderPlaced, tx| {
            let reserved = reserve.ask(format!("reserve {}", order.id));
            Box::pin(async move {
                reserved.await?;
                sqlx::query("update stock set free = free - $1").bind(order.quantity).execute(&mut **tx).await?;
                Ok(())
            })
        })
        // The payment must be asked for even after a crash, so it goes through the outbox.
        .outbox(|order: &OrderPlaced| Ok(Message::json("order.placed", order)?.key(order.id)))
        .after_rollback(move |order: Arc<OrderPlaced>| release.ask(format!("release {}", order.id)))
        .after_completion(move |order: Arc<OrderPlaced>, end| report.ask(format!("report {} {end:?}", order.id)))
        .in_background(
            Listeners::new().after_commit(move |order: Arc<OrderPlaced>| mail.ask(format!("mail {}", order.id))),
        )
}

/// Places two orders, the second for more than is in stock. Gives what the services were asked, and the orders kept.
async fn trade(folder: &Path) -> Result<(Vec<String>, Vec<i64>), BoxError> {
    let (url, services) = (format!("sqlite:{}/shop.db", folder.display()), Services::default());
    let payments = services.clone();
    let payments = Destination::listener(move |it: Received<OrderPlaced>| payments.ask(format!("pay {}", it.event.id)));
    let engine =
        Engine::connect(Project::new(&*url).destination("payments", payments).route("order.*", "payments")).await?;
    engine.start_dispatcher();

    let pool = SqlitePool::connect(&url).await?;
    let tables = "create table orders (id integer primary key, quantity integer);
        create table stock (free integer constraint out_of_stock check (free >= 0)); insert into stock values (5)";
    sqlx::raw_sql(tables).execute(&pool).await?;
    let transactions = Transactions::new(&engine, pool.clone(), listeners(&services));
    for (id, quantity) in [(1, 3), (2, 3)] {
        let mut tx = transactions.begin().await?;
        place_order(&mut tx, id, quantity).await?;
        if let Err(error) = tx.commit().await {
            println!("order {id}: {error}");
        }
    }

    transactions.settle().await;
    engine.drain(std::future::pending()).await?;
    engine.close().await;
    let orders = sqlx::query_scalar("select id from orders").fetch_all(&pool).await?;
    Ok((services.0.lock().unwrap().clone(), orders))
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let (asked, orders) = trade(tempfile::tempdir()?.path()).await?;
    println!("{}\norders kept: {orders:?}", asked.join("\n"));
    Ok(())
}

#[tokio::test]
async fn one_order_is_paid_for_and_the_other_is_released() -> Result<(), BoxError> {
    let (asked, orders) = trade(tempfile::tempdir()?.path()).await?;
    let about = |id| asked.iter().map(String::as_str).filter(|request| request.contains(id)).collect::<Vec<_>>();
    let mut first = about('1');
    first[1..].sort_unstable();
    assert_eq!((first, orders), (vec!["reserve 1", "mail 1", "pay 1", "report 1 Committed"], vec![1]));
    assert_eq!(about('2'), ["reserve 2", "release 2", "report 2 RolledBack"]);
    Ok(())
}
