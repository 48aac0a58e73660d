# What `recoup demo --serve` adds, so that the console has more to show.
destinations:
  # It offers no lookup, so after a timeout or a 500 only a person can find out whether it paid.
  card_network:
    http:
      url: http://127.0.0.1:PORT/transfers
      outcomes:
        delivered: response.status == 201
    timeout: 1s
    retry: { steps: [3x250ms, 5x2s, 6x10s] }

pipelines:
  refunds:
    tasks:
      refund:
        batch:
          read:
            file: "refunds/{{ date }}.csv"
            columns:
              order: { from: Order }
              customer: { from: Customer }
              card: { from: Card, sensitive: true }
              amount: { from: Total, type: minor_units, scale: 2 }
          skip: { invalid: 3 }
          totals: [amount]
          send:
            to: card_network
            key: "refund/{{ row.order }}"
            body: { payee: "{{ row.customer }}", card: "{{ row.card }}", amount: "{{ row.amount }}" }
            on_delivered:
              emit: { topic: payout.refunded, key: "{{ row.customer }}" }
      confirm:
        after: [refund]
        run: echo "Told the customers of $RECOUP_DATE."

  statements:
    schedule: { cron: "@daily" }
    tasks:
      workspace:
        role: setup
        run: echo "Made a workspace for $RECOUP_DATE."
      extract:
        after: [workspace]
        retry: { max: 3, delay: 1s, factor: 2 }
        # Every third day the warehouse is busy at first. That heals itself, and pages nobody.
        run: |
          day=${RECOUP_DATE##*-}
          if [ $((${day#0} % 3)) = 0 ] && [ "$RECOUP_ATTEMPT" = 1 ]; then echo "The warehouse is busy."; exit 1; fi
          echo "Read the balances of $RECOUP_DATE."
      render_en:
        after: [extract]
        run: sleep 0.1; echo "Rendered the statements in English."
      render_ko:
        after: [extract]
        run: sleep 0.2; echo "한국어 정산서를 만들었습니다."
      publish:
        after: [render_en, render_ko]
        run: echo "Published."
      tidy:
        after: [workspace, publish]
        role: teardown
        run: echo "Removed the workspace."

  exchange_rates:
    schedule: { cron: "* * * * *" }
    tasks:
      fetch:
        run: for currency in EUR KRW USD JPY; do echo "Fetching $currency"; sleep 3; done
      compare:
        after: [fetch]
        run: sleep 5; echo "No rate has moved by more than 2%."
