-- One row per thread that was ever seen using CUDA or the device.
CREATE TABLE rules.cuda_threads AS SELECT DISTINCT recording_id, process, thread FROM rules.cuda_signs;
