package sparsewire;

import org.apache.spark.ml.util.Identifiable;
import org.apache.spark.ml.util.MLReader;

/** What a {@link TorchEstimator} fits, or a model that is used as {@code modelFn} builds it. */
public final class TorchModel extends FittedModel<TorchModel> {
  private static final long serialVersionUID = 1;

  /** A model without a fit. Set {@code modelFn}. */
  public TorchModel() {
    this(Identifiable.randomUID("TorchModel"));
    Values.setAll(this, Values.fromJson(Defaults.MODEL), true);
  }

  /** Spark copies a stage through this. */
  public TorchModel(String uid) {
    super(uid);
  }

  public static MLReader<TorchModel> read() {
    return Stages.reader(TorchModel.class, TorchModel::new);
  }

  public static TorchModel load(String path) {
    return read().load(path);
  }
}
