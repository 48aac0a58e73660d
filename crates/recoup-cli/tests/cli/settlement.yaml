store: ${STORE}
lease: 2s

destinations:
  bank:
    http:
      url: ${BANK_URL}/transfers
      outcomes:
        delivered: response.status == 201
      lookup:
        url: ${BANK_URL}/transfers/{{ idempotency_key }}
        delivered: response.status == 200 and response.json.state == "paid"
        absent: response.status == 404 and response.json.code == "NO_SUCH_TRANSFER"
        after: 100ms
    timeout: 2s
    concurrency: 8
    retry: { steps: [3x20ms] }
  ledger:
    file: ledger.jsonl
    retry: { steps: [2x20ms] }
  oncall:
    file: pages.jsonl

outbox:
  routes:
    payout.*: ledger

alerts:
  page: [oncall]

pipelines:
  settlement:
    params:
      file: invoices.csv
    tasks:
      tables:
        sql:
          - create table if not exists invoices (
              ref text primary key, supplier text not null, amount bigint not null, run_id text not null)
          - create table if not exists payouts (run_id text not null, supplier text not null, amount bigint not null)
      import:
        after: [tables]
        batch:
          read:
            file: "{{ params.file }}"
            columns:
              ref: { from: Ref }
              supplier: { from: Supplier }
              amount: { from: Total, type: minor_units, scale: 2 }
          set:
            run_id: "{{ run.id }}"
          write:
            table: invoices
            compare: [supplier, amount]
          skip: { duplicate: unlimited }
          totals: [amount]
      pay:
        after: [import]
        batch:
          read:
            sql: select supplier, sum(amount) as amount from invoices where run_id = :run_id group by supplier
            key: [supplier]
          totals: [amount]
          send:
            to: bank
            key: "{{ run.id }}/{{ row.supplier }}"
            body: { payee: "{{ row.supplier }}", amount: "{{ row.amount }}" }
            on_delivered:
              sql: insert into payouts values (:run_id, :supplier, :amount)
              emit: { topic: payout.sent, key: "{{ row.supplier }}" }
