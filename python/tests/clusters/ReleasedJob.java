import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import org.apache.spark.ml.Pipeline;
import org.apache.spark.ml.PipelineModel;
import org.apache.spark.ml.PipelineStage;
import org.apache.spark.ml.Transformer;
import org.apache.spark.ml.feature.VectorAssembler;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.SparkSession;
import sparsewire.TorchEstimator;
import sparsewire.TorchModel;

/**
 * Loads the stages in a folder, and writes what they hold and predict as JSON to a file. If there is no such folder, it
 * saves them first. Release 2fdb6b6 made fixtures/jvm and fixtures/jvm.json so, under another host name:
 *
 * <pre>sparsewire submit --master 'local[2]' --py-files released_jvm.py --class ReleasedJob job.jar jvm jvm.json</pre>
 */
public class ReleasedJob {
  static List<?> predictions(Transformer model, Dataset<Row> df) {
    return model.transform(df).where("id < 20").orderBy("id").selectExpr("output[0]", "predictedLabel").collectAsList()
        .stream().map(row -> List.of(row.get(0), row.get(1))).toList();
  }

  public static void main(String[] args) throws Exception {
    SparkSession spark = SparkSession.builder().getOrCreate();
    String folder = args[0];
    Dataset<Row> df = spark.range(0, 2000, 1, 2).selectExpr("id", "sin(id) AS x", "cos(3 * id) AS y")
        .selectExpr("*", "if(x > y, 'yes', 'no') AS answer");
    VectorAssembler assembler = new VectorAssembler().setInputCols(new String[] {"x", "y"}).setOutputCol("features");
    if (!Files.exists(Path.of(folder))) {
      TorchEstimator net = new TorchEstimator().setModelFn("released_jvm:make_model").setTask("binary")
          .setLabelCol("answer").setLearningRate(0.02).setLrSchedule("linear").setEpochs(3).setValidation(0.1)
          .setMetrics("accuracy").setNumWorkers(2).setVerbose(false);
      net.save(folder + "/estimator");
      new Pipeline().setStages(new PipelineStage[] {assembler, net}).fit(df).save(folder + "/pipeline");
    }
    PipelineModel pipeline = PipelineModel.load(folder + "/pipeline");
    TorchModel model = (TorchModel) pipeline.stages()[1];
    TorchEstimator net = TorchEstimator.load(folder + "/estimator");
    Dataset<Row> rows = assembler.transform(df);
    new com.fasterxml.jackson.databind.ObjectMapper().writeValue(Path.of(args[1]).toFile(), Map.of(
        "predictions", predictions(pipeline, df),
        "labels", model.labels(),
        "summary", model.summary().asMap(),
        "settings", List.of(net.getLabelCol(), net.getLearningRate(), net.getLrSchedule(), net.getEpochs()),
        "accuracy", net.fit(rows).transform(rows).where("predictedLabel = answer").count() / 2000.0));
    spark.stop();
  }
}
