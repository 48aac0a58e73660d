# Words in angle brackets are filled in for each run.
store: ${STORE}&application_name=${PROCESS}
lease: <lease>
shutdown_grace: 2s
retention: <retention>

console:
  listen: 127.0.0.1:0
  operators:
    feeder: { rights: operate, token: "${TOKEN}" }

policies:
  quick: { max: 1000, delay: 200ms, jitter: 0.5 }

destinations:
  bank:
    http:
      url: ${BANK}/transfers
      headers: { Sender: "${PROCESS}" }
      outcomes:
        delivered: response.status == 201
      lookup:
        url: ${BANK}/transfers/{{ idempotency_key }}
        delivered: response.status == 200 and response.json.state == "paid"
        absent: response.status == 404 and response.json.code == "NO_SUCH_TRANSFER"
        after: 1s
    timeout: 2s
    <concurrency>
    retry: quick
    breaker: { page_after: 1s }
  shop:
    http: { url: "${CONSUMER}/events" }
    timeout: 2s
    concurrency: 32
    retry: quick
    breaker: { page_after: 1s }
  stream:
    <stream>
    timeout: 3s
    retry: quick
  pager:
    http: { url: "${CONSUMER}/pages" }
    timeout: 2s
    retry: quick

<outbox>

alerts:
  page: [pager]

pipelines:
  settlement:
    params: { job: 0, rows: 0, total: 0 }
    tasks:
      open:
        role: setup
        sql: insert into journal (job, step) values (:job, 'open')

      import:
        after: [open]
        batch:
          read:
            file: "jobs/{{ params.job }}.csv"
            columns:
              id: { from: invoice, type: integer }
              payee: { type: integer }
              amount: { type: minor_units, scale: 2 }
          set: { job: "{{ params.job }}" }
          write: { table: invoices }
          chunk: 50
          partitions: <partitions>
          skip: { duplicate: unlimited, invalid: unlimited }
          totals: [amount]
          expect: { count: "{{ params.rows }}", totals: { amount: "{{ params.total }}" } }

      post:
        after: [import]
        batch:
          read: { sql: "select job, id, amount from invoices where job = :job", key: [id] }
          write: { table: postings }
          chunk: 50
          partitions: <partitions>
          totals: [amount]

      pay:
        after: [import]
        batch:
          read:
            sql: select payee, sum(amount) as amount from invoices where job = :job group by payee
            key: [payee]
          chunk: 50
          partitions: <partitions>
          totals: [amount]
          send:
            to: bank
            key: "{{ params.job }}/{{ row.payee }}"
            body: { payee: "{{ params.job }}/{{ row.payee }}", amount: "{{ row.amount }}" }
            on_delivered:
              sql: insert into payouts (job, id, amount) values (:job, :payee, :amount)
              emit: { topic: payouts, key: "{{ params.job }}/{{ row.payee }}" }

      book:
        after: [pay]
        sql:
          - insert into journal (job, step, amount) select :job::int, 'debit', sum(amount) from payouts where job = :job
          - insert into journal (job, step, amount) select :job::int, 'credit', sum(amount) from invoices where job = :job

      close:
        role: teardown
        after: [open, post, book]
        sql: insert into journal (job, step) values (:job, 'close')

      sweep:
        role: teardown
        after: [open, post, book]
        run: ': > "jobs/$JOB.swept"'
        env: { JOB: "{{ params.job }}" }

  clock:
    schedule: { cron: "*/2 * * * * *", catchup: true }
    tasks:
      note: { sql: "insert into fires (logical_time) values (:logical_time)" }
