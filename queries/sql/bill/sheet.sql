-- A part of the bill that the program has read as a sheet, and fills in.
CREATE OR REPLACE TABLE rules.bill_sheet (
    whyidle_line VARCHAR, ChargePeriodStart VARCHAR, ChargePeriodEnd VARCHAR, whyidle_cost VARCHAR,
    ConsumedQuantity VARCHAR, PricingQuantity VARCHAR,
    ResourceId VARCHAR, ResourceName VARCHAR, ResourceType VARCHAR, BillingCurrency VARCHAR, ChargeCategory VARCHAR,
    ChargeClass VARCHAR, ChargeDescription VARCHAR, ServiceCategory VARCHAR, SkuId VARCHAR, ConsumedUnit VARCHAR,
    PricingUnit VARCHAR, x_SkuDetails VARCHAR
);

CREATE OR REPLACE VIEW rules.bill_file AS FROM rules.bill_sheet;
