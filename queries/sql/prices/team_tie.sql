-- At most one sentence: two rows of the teams file that claim the same run.
SELECT 'lines ' || tied_lines[1] || ' and ' || tied_lines[2] || ' disagree about ' || name
    || ', and neither is more specific; keep one, end one with valid_to, or make one more exact'
FROM rules.payers
WHERE tied_lines IS NOT NULL
ORDER BY tied_lines, name
LIMIT 1
