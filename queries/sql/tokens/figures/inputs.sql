-- The choices of `whyidle tokens`, which the program fills with bound values.
CREATE OR REPLACE TABLE tokens.keys (name VARCHAR);

-- One row. Prices are for a million tokens.
CREATE OR REPLACE TABLE tokens.api (input_price DOUBLE, output_price DOUBLE);

CREATE OR REPLACE MACRO tokens.by(key, value) AS if(key IN (SELECT name FROM tokens.keys), value, NULL);
