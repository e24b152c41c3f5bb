package sparsewire;

import java.util.Collections;
import java.util.List;
import java.util.Map;
import org.apache.spark.ml.Model;
import org.apache.spark.ml.param.ParamMap;
import org.apache.spark.ml.util.MLWritable;
import org.apache.spark.ml.util.MLWriter;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.types.StructType;

/** What the fitted models of all frameworks share. Its weights last as long as the SparkContext, unless it is saved. */
public abstract class FittedModel<M extends FittedModel<M>> extends Model<M>
    implements SharedSettings<M>, ModelSettings<M>, MLWritable, Stages.Adopting {
  private static final long serialVersionUID = 1;

  private final String uid;
  private transient Remote remote;
  private transient Map<String, Object> description = Collections.emptyMap();

  FittedModel(String uid) {
    this.uid = uid;
  }

  @Override
  public String uid() {
    return uid;
  }

  /** What training did and what it cost, or null for a model without a fit. */
  public Summary summary() {
    return description.get("summary") == null ? null : new Summary(description.get("summary"));
  }

  /** The text of each class if the labels were text, and otherwise null. */
  @SuppressWarnings("unchecked")
  public List<String> labels() {
    return (List<String>) description.get("labels");
  }

  @Override
  public Dataset<Row> transform(Dataset<?> dataset) {
    Call call = new Call(dataset.sparkSession(), "transform", getClass()).on(this, remote).rows(dataset.toDF());
    call.run(null);
    return call.rows();
  }

  @Override
  public StructType transformSchema(StructType schema) {
    return Stages.schemaAfter(this, remote, schema);
  }

  /** Writes the model for serving without Spark, in the format that the path's suffix names. */
  public void export(String path) {
    new Call(SparkSession.active(), "export", getClass()).on(this, remote).with("path", path).run(null);
  }

  @Override
  public M copy(ParamMap extra) {
    M copy = defaultCopy(extra);
    copy.adopt(remote, description);
    return copy.setParent(parent());
  }

  @Override
  public MLWriter write() {
    return Stages.writer(this, remote);
  }

  /** For Sparsewire's own use. */
  @Override
  public void adopt(Remote held, Map<String, Object> given) {
    remote = held;
    description = given;
  }
}
