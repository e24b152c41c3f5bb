package main

// This file defines every setting that Python alone reads. Those that the servers read are the
// fields of sparkjob.Settings that have a doc tag.

// owners says who takes a setting.
type owners int

const (
	job      owners = 1 << iota // Python's Job
	model                       // the models
	function                    // TorchEstimator and KerasEstimator
	caffe                       // CaffeEstimator

	estimators = function | caffe
	stages     = model | estimators
	// derived is for what a stage works out from its other settings or its files.
	derived owners = 0
)

// A trait is a fact about a setting that few have.
type trait int

const (
	// required refuses None.
	required trait = 1 << iota
	// besideRun has no say in the weights that a run reaches, or one that the model or the rows show. Any other
	// setting that is not None is part of the run's identity, which checkpoints hold.
	besideRun
	// inCaffeFiles defaults, for Caffe, to what the solver or the net says.
	inCaffeFiles
)

type setting struct {
	Name string
	kind kind
	// preset is the stages' default. Nil is None.
	preset any
	owners owners
	traits trait
	Doc    string
}

var pythonSettings = list{
	{"solver", solverFile, nil, caffe, required | besideRun, "the solver's .prototxt file, on the driver"},
	{"input_shape", shapes, nil, caffe, 0, "the shape of a row, or a dict of them by input, where the data layer does not say it"},

	{"model_fn", builder, nil, model | function, required, "builds the model; takes no arguments"},
	{"task", task, nil, stages, 0, `"binary", "multiclass", "multilabel" or "regression"; chooses a default loss, and the columns`},
	{"loss_fn", losses, nil, function, 0, "gives the loss from the module's output and the label"},
	{"optimizer_fn", callable, nil, function, 0, "builds the optimizer from the trainable parameters; by default AdamW"},
	{"step_fn", callable, nil, function, 0, "replaces the training step: takes the module, the optimizer and a Batch, and returns the loss"},
	{"eval_fn", callable, nil, function, 0, "replaces the evaluation step: takes the module and a Batch, and returns the loss or a dict"},
	{"decode_fn", callable, nil, stages, 0, "turns a batch of values, one list for each input column, into the module's input"},
	{"predict_fn", callable, nil, model | function, besideRun, "replaces the forward pass in transform: takes the module and a batch, and returns arrays, strings or a dict of them"},
	{"init_from", start, nil, estimators, besideRun, "a fitted model, the path of a saved one, or a file of weights to start from"},

	{"learning_rate", positive, nil, estimators, 0, "replaces the optimizer's own rate, which is 0.001 for the default one"},
	{"lr_schedule", schedule, nil, function, 0, `"constant", "linear", "cosine", or a function from the share done to a factor on the rate`},
	{"warmup", share, 0.0, function, required, "the share of training over which the rate rises from 0"},
	{"clip_grad_norm", positive, nil, function, 0, "the largest norm of all gradients together"},
	{"accumulate", between(1, 1<<16), 1, function, required, "batches whose gradients make one step"},
	{"precision", oneOf("fp32", "bf16"), "fp32", function, required, `"fp32", or "bf16" to compute in bfloat16 on float32 weights`},

	{"features_col", columns, "features", stages, required, "the input column, or a list of them"},
	{"label_col", columns, "label", estimators, 0, "the label column, or a list of them; with None, the loss gets the first input as its target"},
	{"weight_col", column, nil, function, 0, "a column that weights each row's loss"},
	{"output_col", columnsWithGaps, "output", stages, besideRun, "the column for the module's output, as array<float>, or one for each; None omits it"},
	{"prediction_col", column, "prediction", stages, besideRun, "the column for the predicted class, labels or number; None omits it"},
	{"probability_col", column, nil, stages, besideRun, `a column for the probabilities, as a vector; "probability" if task has classes`},
	{"raw_prediction_col", column, nil, stages, besideRun, `a column for the raw scores, as a vector; "rawPrediction" if task has classes`},
	{"output_form", form, nil, stages, 0, `"logits", "probabilities" or "logarithms", for an output whose last operations do not show it`},
	{"threshold", probability, nil, stages, 0, "the probability above which a binary or multilabel prediction is 1; 0.5 unless it is set"},

	{"validation", validation, nil, estimators, besideRun, "the share of the rows to hold out, a boolean column that marks them, or a DataFrame"},
	{"metrics", metrics, nil, estimators, 0, `"accuracy", "auc", "f1", "mae", "rmse" or functions, computed over all validation rows`},
	{"monitor", metric, nil, estimators, 0, "the metric that chooses the best epoch; by default the validation loss"},

	{"batch_size", atLeast(1), 32, stages | job, required | inCaffeFiles, "rows in each of a worker's batches"},
	{"epochs", between(1, 100_000), 1, estimators, required | inCaffeFiles | besideRun, "passes over the rows"},
	{"num_workers", between(1, 10_000), nil, estimators, besideRun, "tasks that train; by default as many as slots, partitions and the work allow, up to 16"},
	{"seed", seed, 0, estimators, required | inCaffeFiles, "fixes the initial weights, the validation share and the order of the rows"},
	{"on_bad_rows", oneOf("error", "skip"), "error", stages, required, `"error" or "skip", for rows with nulls, NaN or the wrong length`},
	{"device", device, nil, stages, besideRun, "where to compute; by default the GPU that Spark assigned, or else the CPU"},
	{"verbose", flag, true, estimators, required | besideRun, "show a progress bar on the driver"},
	{"callbacks", callbacks, nil, estimators, besideRun, "Callback objects that follow the fit on the driver; they are not saved"},
	{"shuffle", flagOrAuto, "auto", estimators, required, `"auto" shuffles partitions that differ or are too few; True always does; False uses fewer workers`},

	{"shards_on", oneOf("driver", "executors"), "driver", estimators, besideRun, `where private servers run: "driver", or "executors" in a task slot each`},
	{"servers", texts, nil, estimators | job, besideRun, "host:port of standing servers, instead of private ones"},
	{"checkpoint_dir", path, nil, estimators | job, besideRun, "a path on the driver, or a location such as hdfs:///run; a fit goes on from the newest checkpoint there"},
	{"host", text, nil, estimators | job, besideRun, "the address at which executors reach private servers; by default spark.driver.host"},
	{"port", ports, nil, estimators | job, besideRun, "the port of private servers, or a (first, last) range; by default any that is free"},

	{"steps", whole, nil, derived, besideRun, "the steps that each worker takes, if epochs only divide the fit"},
	{"fitted", flag, nil, derived, besideRun, "the model is trained, and only predicts"},
	{"unfitted", flag, nil, derived, besideRun, "the model is used as model_fn builds it, without a fit"},
	{"own_figures", flag, nil, derived, besideRun, "validation runs code of the user's that may return more than the loss"},
	{"solver_spec", object, nil, derived, 0, "the fields of a Caffe solver"},
	{"as_stored", flag, nil, derived, 0, "the framework decodes images itself, and takes numbers that are stored as text"},
	{"inputs_in_order", flag, nil, derived, 0, "columns feed a Keras model's inputs by their order, whatever their names"},
}
