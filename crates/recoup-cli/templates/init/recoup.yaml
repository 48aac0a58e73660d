# yaml-language-server: $schema=recoup.schema.json
# Reads payouts from a file and sends each once. Try `recoup check`, then `recoup run payouts`, twice.

# Recoup keeps its own tables (recoup_*) beside yours. For PostgreSQL: postgres://user:password@host/database
store: sqlite:recoup.db

destinations:
  # A file stands in for the provider. For a real one, put `http` in place of `file`:
  #   http:
  #     url: ${BANK_URL}/transfers
  #     outcomes:
  #       delivered: response.status == 201
  #     lookup: # after a timeout, Recoup asks before it sends again
  #       url: ${BANK_URL}/transfers/{{ idempotency_key }}
  #       delivered: response.status == 200
  #       absent: response.status == 404 and response.json.code == "NO_SUCH_TRANSFER"
  bank:
    file: transfers.jsonl
  oncall:
    file: pages.jsonl

# Who hears when a person is needed.
alerts:
  page: [oncall]

pipelines:
  payouts:
    params:
      file: payouts.csv # another one: --param file=april.csv
    tasks:
      table:
        sql: create table if not exists paid (ref text primary key, payee text not null, amount bigint not null)

      pay:
        after: [table]
        batch:
          read:
            file: "{{ params.file }}"
            columns:
              ref: { from: Reference }
              payee: { from: Payee }
              amount: { from: Amount, type: minor_units, scale: 2 } # 12.50 is 1250
          # One row that fails this stops the task before anything is sent.
          require: [row.amount > 0]
          totals: [amount]
          send:
            to: bank
            # The key says which payment this is. No run ever sends the same key twice.
            key: "{{ row.ref }}"
            body: { payee: "{{ row.payee }}", amount: "{{ row.amount }}" }
            # Commits together with the outcome.
            on_delivered:
              sql: insert into paid values (:ref, :payee, :amount)
