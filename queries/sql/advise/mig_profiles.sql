-- One row per card with MIG, known by a word of its name and its memory in GiB, and profile of which it holds several.
CREATE TABLE advice.mig_profiles AS
WITH cards (pattern, min_gib, max_gib, compute_slices, profiles) AS (
    VALUES ('\bA30\b',           22,  25,  4, ['1g.6gb', '2g.12gb']),
           ('\bA[18]00\b',       38,  41,  7, ['1g.5gb', '1g.10gb', '2g.10gb', '3g.20gb']),
           ('\b[AH][18]00\b',    78,  81,  7, ['1g.10gb', '1g.20gb', '2g.20gb', '3g.40gb']),
           ('\bH[18]00 NVL\b',   92,  95,  7, ['1g.12gb', '1g.24gb', '2g.24gb', '3g.47gb']),
           ('\b(GH200|H20)\b',   94,  97,  7, ['1g.12gb', '1g.24gb', '2g.24gb', '3g.48gb']),
           ('\bH200\b',          138, 142, 7, ['1g.18gb', '1g.35gb', '2g.35gb', '3g.71gb']),
           ('\bB200\b',          176, 181, 7, ['1g.23gb', '1g.45gb', '2g.45gb', '3g.90gb']),
           ('\bRTX PRO 6000\b',  94,  97,  4, ['1g.24gb', '2g.48gb'])
)
SELECT pattern, min_gib, max_gib, profile, profile[1]::INTEGER / compute_slices AS compute,
       -- A slice has less memory than its name says: 16 GiB in a 1g.18gb.
       0.88 * gigabytes * 2 ** 30 AS memory_bytes,
       least(compute_slices // profile[1]::INTEGER, round(max_gib / gigabytes))::BIGINT AS slices_per_gpu
FROM (
    SELECT *, regexp_extract(profile, '(\d+)gb', 1)::INTEGER AS gigabytes FROM (SELECT *, unnest(profiles) AS profile FROM cards)
);
