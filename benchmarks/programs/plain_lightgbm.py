"""From a CSV to a saved and scored model, with pandas and LightGBM at their defaults. A tenth is held out."""

import json
import sys
import tempfile

import lightgbm
import pandas as pd
from sklearn.model_selection import train_test_split

table = pd.read_csv(sys.argv[1])
labels = table.pop("label")
table = table.astype(dict.fromkeys(table.select_dtypes(exclude="number"), "category"))
learnt, held, learnt_labels, held_labels = train_test_split(table, labels, test_size=0.1, random_state=0)
model = lightgbm.LGBMClassifier(verbosity=-1).fit(learnt, learnt_labels)
with tempfile.TemporaryDirectory() as folder:
    model.booster_.save_model(f"{folder}/model.txt")
print(json.dumps({"accuracy": model.score(held, held_labels)}))
