"""The stages for Keras 3 on TensorFlow."""
