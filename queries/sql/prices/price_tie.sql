-- At most one sentence: two rows of the price file that claim the same time.
SELECT 'lines ' || least(line, tied_line) || ' and ' || greatest(line, tied_line) || ' give '
    || coalesce(gpu_model, 'a GPU') || ' on ' || host || ' different prices at '
    || strftime(make_timestamptz(pieces.start_us), '%Y-%m-%d %H:%M')
    || ', and neither is more specific; keep one, end one with valid_to, or add a row with the conditions of both'
FROM rules.price_spans AS pieces JOIN rules.machines USING (recording_id)
WHERE tied_line IS NOT NULL
ORDER BY pieces.start_us, 1
LIMIT 1
