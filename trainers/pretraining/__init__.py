"""wav2vec 2.0 pretraining (Baevski et al., 2020), for any architecture."""
