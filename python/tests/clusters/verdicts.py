"""A `predict_fn` for the Java job."""


def predict(module, batch):
    return {"verdict": ["yes" if score > 0 else "no" for score in module(*batch.inputs)]}
