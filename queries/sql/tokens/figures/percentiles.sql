-- One row per group and metric.
CREATE OR REPLACE TABLE tokens.percentiles AS FROM tokens.percentiles_by('tokens.grouped', group_id);
