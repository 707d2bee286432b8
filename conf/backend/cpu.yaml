name: cpu
threads: null   # null: every core, or this process's share of them among ranks or parallel trials
