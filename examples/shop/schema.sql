create table users (
  id integer primary key generated always as identity,
  email text not null unique,
  name text not null,
  token_hash text not null,
  credit_cents integer not null default 10000 constraint enough_credit check (credit_cents >= 0)
);

create table products (
  id integer primary key generated always as identity,
  name text not null,
  category text not null,
  price_cents integer not null,
  stock integer not null constraint enough_stock check (stock >= 0)
);

create table orders (
  id integer primary key generated always as identity,
  user_id integer not null references users,
  total_cents integer not null
);

-- The feed needs the old email and the old category of a changed row.
alter table users replica identity full;
alter table products replica identity full;

insert into products (name, category, price_cents, stock) values
  ('Sencha', 'tea', 900, 20),
  ('Assam', 'tea', 700, 20),
  ('Teapot', 'ware', 3200, 3);
