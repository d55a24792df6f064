-- One row per replica that the reader asked for. `--run` asks for that run's, and for those that it called on the GPUs read.
CREATE TABLE tokens.replicas AS
WITH asked AS (
    SELECT instance FROM tokens.lives, rules.scope WHERE scope.run IS NULL OR lives.run = scope.run
    UNION
    SELECT instance FROM tokens.seats SEMI JOIN rules.scope USING (run)
    UNION
    SELECT instance
    FROM tokens.seats SEMI JOIN rules.wanted USING (gpu_uuid)
    SEMI JOIN (SELECT instance FROM tokens.lives JOIN rules.scope ON caller = scope.run) USING (instance)
)
SELECT replica, instance, any_value(cluster) AS cluster, any_value(host) AS host, any_value(kind) AS server,
       min(port) AS port, any_value(model) AS model, min(came_us) AS came_us, max(went_us) AS went_us,
       -- It outlasts a restart.
       (any_value(cluster), any_value(host), min(run), min(port))::VARCHAR AS address,
       bool_or(source = 'annotation') AS is_annotated,
       bool_or(has_prompt_tokens) AS has_prompt_tokens, bool_or(has_output_tokens) AS has_output_tokens,
       bool_or(has_requests) AS has_requests
FROM tokens.sightings JOIN tokens.lives USING (recording_id, server, instance) SEMI JOIN asked USING (instance)
GROUP BY replica, instance;
