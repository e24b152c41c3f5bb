// Generated from the Python stages by python/tests/java_settings.py. Do not edit.
package sparsewire;

import org.apache.spark.ml.param.DoubleParam;
import org.apache.spark.ml.param.IntParam;
import org.apache.spark.ml.param.Param;
import org.apache.spark.ml.param.Params;

/** The settings of all estimators and models. */
public interface SharedSettings<S> extends Params {
  default IntParam batchSize() { return new IntParam(uid(), "batchSize", "rows in each of a worker's batches"); } default Integer getBatchSize() { return Values.get(this, batchSize()); } default S setBatchSize(int value) { return Values.set(this, batchSize(), value); }
  default Param<String> decodeFn() { return new Param<String>(uid(), "decodeFn", "turns a batch of values, one list for each input column, into the module's input"); } default String getDecodeFn() { return Values.get(this, decodeFn()); } default S setDecodeFn(String value) { return Values.set(this, decodeFn(), value); }
  default Param<String> device() { return new Param<String>(uid(), "device", "where to compute; by default the GPU that Spark assigned, or else the CPU"); } default String getDevice() { return Values.get(this, device()); } default S setDevice(String value) { return Values.set(this, device(), value); }
  default Param<Object> featuresCol() { return new Values.AnyParam(uid(), "featuresCol", "the input column, or a list of them"); } default Object getFeaturesCol() { return Values.get(this, featuresCol()); } default S setFeaturesCol(String value) { return Values.set(this, featuresCol(), value); } default S setFeaturesCol(String[] value) { return Values.set(this, featuresCol(), value); }
  default Param<String> onBadRows() { return new Param<String>(uid(), "onBadRows", "\"error\" or \"skip\", for rows with nulls, NaN or the wrong length"); } default String getOnBadRows() { return Values.get(this, onBadRows()); } default S setOnBadRows(String value) { return Values.set(this, onBadRows(), value); }
  default Param<Object> outputCol() { return new Values.AnyParam(uid(), "outputCol", "the column for the module's output, as array<float>, or one for each; None omits it"); } default Object getOutputCol() { return Values.get(this, outputCol()); } default S setOutputCol(String value) { return Values.set(this, outputCol(), value); } default S setOutputCol(String[] value) { return Values.set(this, outputCol(), value); }
  default Param<String> outputForm() { return new Param<String>(uid(), "outputForm", "\"logits\", \"probabilities\" or \"logarithms\", for an output whose last operations do not show it"); } default String getOutputForm() { return Values.get(this, outputForm()); } default S setOutputForm(String value) { return Values.set(this, outputForm(), value); }
  default Param<String> predictionCol() { return new Param<String>(uid(), "predictionCol", "the column for the predicted class, labels or number; None omits it"); } default String getPredictionCol() { return Values.get(this, predictionCol()); } default S setPredictionCol(String value) { return Values.set(this, predictionCol(), value); }
  default Param<String> probabilityCol() { return new Param<String>(uid(), "probabilityCol", "a column for the probabilities, as a vector; \"probability\" if task has classes"); } default String getProbabilityCol() { return Values.get(this, probabilityCol()); } default S setProbabilityCol(String value) { return Values.set(this, probabilityCol(), value); }
  default Param<String> rawPredictionCol() { return new Param<String>(uid(), "rawPredictionCol", "a column for the raw scores, as a vector; \"rawPrediction\" if task has classes"); } default String getRawPredictionCol() { return Values.get(this, rawPredictionCol()); } default S setRawPredictionCol(String value) { return Values.set(this, rawPredictionCol(), value); }
  default Param<String> task() { return new Param<String>(uid(), "task", "\"binary\", \"multiclass\", \"multilabel\" or \"regression\"; chooses a default loss, and the columns"); } default String getTask() { return Values.get(this, task()); } default S setTask(String value) { return Values.set(this, task(), value); }
  default DoubleParam threshold() { return new DoubleParam(uid(), "threshold", "the probability above which a binary or multilabel prediction is 1; 0.5 unless it is set"); } default Double getThreshold() { return Values.get(this, threshold()); } default S setThreshold(double value) { return Values.set(this, threshold(), value); }
}
