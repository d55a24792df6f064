-- One row per question and reason for which its feeder was delayed, with its share of the idle time.
CREATE OR REPLACE TABLE rules.first_steps AS
WITH steps AS (
    SELECT *, false AS is_serving FROM rules.delays ANTI JOIN rules.traffic USING (question)
    UNION ALL BY NAME
    FROM rules.server_steps
), summed AS MATERIALIZED (
    SELECT question, waker, is_inferred, cause, resource, operation, is_serving, unproven_port,
           least(confidence, if(is_sampled, 'medium', 'high')::rules.confidence) AS confidence, sum(left_us) AS left_us
    FROM steps JOIN (SELECT question, is_sampled FROM rules.questions) USING (question)
    WHERE left_us > 0
    GROUP BY ALL
)
SELECT summed.*, left_us / all_us AS share
FROM summed JOIN (SELECT question, sum(left_us) AS all_us FROM summed GROUP BY ALL) USING (question);
