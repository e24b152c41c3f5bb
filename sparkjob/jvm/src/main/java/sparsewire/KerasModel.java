package sparsewire;

import org.apache.spark.ml.util.Identifiable;
import org.apache.spark.ml.util.MLReader;

/** What a {@link KerasEstimator} fits, or a model that is used as {@code modelFn} builds it. */
public final class KerasModel extends FittedModel<KerasModel> {
  private static final long serialVersionUID = 1;

  /** A model without a fit. Set {@code modelFn}. */
  public KerasModel() {
    this(Identifiable.randomUID("KerasModel"));
    Values.setAll(this, Values.fromJson(Defaults.MODEL), true);
  }

  /** Spark copies a stage through this. */
  public KerasModel(String uid) {
    super(uid);
  }

  public static MLReader<KerasModel> read() {
    return Stages.reader(KerasModel.class, KerasModel::new);
  }

  public static KerasModel load(String path) {
    return read().load(path);
  }
}
