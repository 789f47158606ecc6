"""What was accepted, what exists and what happened, kept in SQLite or PostgreSQL.

`tables` declares the schema. `store` reads one workspace, and `writer` writes it. Both run SQLAlchemy Core statements
on those tables, in a transaction that a `Database` opens. Only `sqlite` and `postgres` know which database that is.

SQLAlchemy is slow to import, so `actor` and `place`, which a plan needs even with no state, do without it.
"""
