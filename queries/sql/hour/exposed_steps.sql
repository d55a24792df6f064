-- One row per question and probed step of its feeder: the share of that step in which the GPU was idle.
--
-- Busy time covers the synchronize call, and then the steps that came last before it. What it leaves of
-- the call was a wait for copies. Five seconds are summed, since NVML's samples blur which second a
-- kernel ran in.
CREATE OR REPLACE TABLE rules.exposed_steps AS
WITH ordered AS MATERIALIZED (
    SELECT question, post, second, questions.busy_us AS hidden_us
    FROM rules.questions JOIN rules.busy_time USING (question)
    WHERE is_ordered
), around AS MATERIALIZED (
    SELECT asked.question, near.question AS neighbour, near.hidden_us
    FROM (SELECT * REPLACE (unnest(range(second - 2, second + 3)) AS second) FROM ordered) AS asked
    JOIN ordered AS near USING (post, second)
), steps AS (
    SELECT around.question, step, sum(duration_us) AS step_us
    FROM around JOIN rules.feeder_mixes ON feeder_mixes.question = neighbour
    GROUP BY ALL
)
SELECT question, step,
       least(1, (sum(step_us) OVER (PARTITION BY question ORDER BY step DESC) - hidden_us) / step_us) AS exposed
FROM steps JOIN (SELECT question, sum(hidden_us) AS hidden_us FROM around GROUP BY ALL) USING (question);
