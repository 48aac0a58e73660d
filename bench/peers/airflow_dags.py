"""The DAGs of airflow_peer.py, which gives their sizes."""

import json
import os

from airflow.providers.standard.operators.bash import BashOperator
from airflow.sdk import DAG, chain

for name, size in json.loads(os.environ["DAG_SIZES"]).items():
    with DAG(name, schedule=None):
        tasks = [BashOperator(task_id=f"t{n}", bash_command="true", do_xcom_push=False) for n in range(size)]
        if name == "chain":
            chain(*tasks)
