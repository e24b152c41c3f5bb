"""The pyspark.ml stages. Import them from `sparsewire`; these modules are not public."""
