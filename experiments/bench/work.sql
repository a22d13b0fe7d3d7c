-- Inserts, an index, and a query with a subquery, all in memory.
CREATE TABLE t(id INTEGER PRIMARY KEY, number, word);
WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 100000)
INSERT INTO t SELECT i, i * 7919 % 100003, printf('%x', i * i) FROM n;
CREATE INDEX by_number ON t(number);
SELECT count(*), sum(number), max(word) FROM t WHERE number IN (SELECT id FROM t WHERE word LIKE '%a%');
