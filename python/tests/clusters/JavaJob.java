import java.nio.file.Files;
import java.nio.file.Paths;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Supplier;
import org.apache.spark.ml.Transformer;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.SparkSession;
import sparsewire.CaffeEstimator;
import sparsewire.CaffeModel;
import sparsewire.KerasEstimator;
import sparsewire.KerasModel;
import sparsewire.TorchEstimator;
import sparsewire.TorchModel;

/** Fits a model of each framework, and provokes errors. It ends abruptly, without stopping Spark. */
public class JavaJob {
  static TorchEstimator torch() {
    return new TorchEstimator().setModelFn("rings:make_model").setTask("binary").setVerbose(false).setNumWorkers(2);
  }

  static double accuracy(Transformer model, Dataset<Row> df) {
    return model.transform(df).where("prediction = label").count() / 2000.0;
  }

  static String failure(Supplier<?> work) {
    try {
      return "no failure: " + work.get();
    } catch (RuntimeException e) {
      return e.getClass().getSimpleName() + ": " + e.getMessage().split("\n")[0];
    }
  }

  public static void main(String[] args) throws Exception {
    SparkSession spark = SparkSession.builder().getOrCreate();
    String folder = args[0];
    Dataset<Row> df = spark.range(0, 2000, 1, 2).selectExpr("array(randn(1), randn(2)) AS features")
        .selectExpr("*", "int(features[0] > features[1]) AS label")
        .selectExpr("*", "if(label = 1, 'yes', 'no') AS answer");
    Map<String, Object> result = new HashMap<>();
    List<Double> steps = new ArrayList<>();

    torch().setLabelCol("answer").setLearningRate(0.01).setLrSchedule("linear").setEpochs(4).setValidation(0.1)
        .setMetrics("accuracy").save(folder + "/estimator");
    TorchModel model = TorchEstimator.load(folder + "/estimator").onProgress(s -> steps.add(s.number("steps"))).fit(df);
    result.put("accuracy", model.transform(df).where("predictedLabel = answer").count() / 2000.0);
    result.put("summary", model.summary().asMap());
    result.put("progress", steps);
    result.put("labels", model.labels());
    result.put("columns", model.setOutputCol("").setPredictionCol("guess").transformSchema(df.schema()).fieldNames());

    TorchModel unfitted = new TorchModel().setModelFn(torch().getModelFn()).setPredictFn("verdicts:predict");
    result.put("verdicts", unfitted.transform(df).where("verdict IN ('no', 'yes')").count());
    result.put("unfitted", unfitted.summary() == null);

    CaffeEstimator solver = new CaffeEstimator().setSolver(folder + "/solver.prototxt").setVerbose(false);
    solver.fit(df).save(folder + "/caffe");
    result.put("caffe", accuracy(CaffeModel.load(folder + "/caffe"), df));
    if (Files.exists(Paths.get(folder, "model.keras"))) {
      new KerasEstimator().setModelFn(folder + "/model.keras").setEpochs(3).setVerbose(false).fit(df)
          .save(folder + "/keras");
      result.put("keras", accuracy(KerasModel.load(folder + "/keras"), df));
    }

    List<String> failures = new ArrayList<>();
    failures.add(failure(() -> torch().setEpochs(0).fit(df)));
    failures.add(failure(() -> torch().setModelFn("absent:f").fit(df)));
    failures.add(failure(() -> torch().setFeaturesCol("other").transformSchema(df.schema())));
    failures.add(failure(() -> torch().setLossFn("operator:pos").fit(df)));
    spark.sparkContext().setJobGroup("ours", "is cancelled", false);
    failures.add(failure(() -> torch().setEpochs(100_000).onProgress(s -> spark.sparkContext().cancelJobGroup("ours"))
        .fit(df)));
    spark.sparkContext().clearJobGroup();
    failures.add(failure(() -> torch().setEpochs(100_000).onProgress(s -> Thread.currentThread().interrupt()).fit(df)));
    result.put("interrupted", Thread.interrupted());
    result.put("failures", failures);
    result.put("children", ProcessHandle.current().descendants().map(ProcessHandle::pid).toArray());
    new com.fasterxml.jackson.databind.ObjectMapper().writeValue(Paths.get(System.getenv("RESULT")).toFile(), result);
    Runtime.getRuntime().halt(0);
  }
}
