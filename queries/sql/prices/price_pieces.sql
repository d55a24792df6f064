-- `price_spans`, cut at every hour.
CREATE VIEW rules.price_pieces AS
SELECT * REPLACE (greatest(start_us, hour * 3600000000) AS start_us, least(end_us, (hour + 1) * 3600000000) AS end_us)
FROM (SELECT *, unnest(rules.hours_of(start_us, end_us)) AS hour FROM rules.price_spans);

-- Each span once for every day that it touches, so that a row of the ledger finds its own among few. A bill has
-- one for each hour.
CREATE MACRO rules.shelf_of(second) AS second // if(getvariable('whyidle_has_bill'), 3600, 86400);
CREATE VIEW rules.price_shelves AS
SELECT *, unnest(range(rules.shelf_of(start_us // 1000000), rules.shelf_of((end_us - 1) // 1000000) + 1)) AS shelf FROM rules.price_spans;
