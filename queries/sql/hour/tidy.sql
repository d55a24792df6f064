-- Drops the hour's largest tables, which would else be the first to be written to disk in the next.
DROP TABLE rules.habits;
DROP TABLE rules.presence;
DROP TABLE rules.activities;
DROP TABLE rules.mixes;
DROP TABLE rules.feeder_mixes;
DROP TABLE rules.delays;
DROP TABLE rules.first_steps;
DROP TABLE rules.stops;
DROP TABLE rules.links;
DROP TABLE rules.steps;
DROP TABLE rules.arrivals;
DROP TABLE rules.answers;
