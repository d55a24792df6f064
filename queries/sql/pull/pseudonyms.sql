-- Filled by the program if the folder is redacted.
CREATE OR REPLACE TABLE pull.pseudonyms (kind VARCHAR, name VARCHAR, pseudonym VARCHAR);
