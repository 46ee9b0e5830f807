create table users(id serial primary key, email text not null unique, name text not null, created_at timestamptz not null default now());
create table posts(id serial primary key, author_id int not null references users on delete cascade, title text not null, published boolean not null default true, views int not null default 0);
create index on posts(author_id);
create table comments(id serial primary key, post_id int not null references posts on delete cascade, body text not null);
create index on comments(post_id);
insert into users(email,name) select 'u'||g||'@x.io','U'||g from generate_series(1,200) g;
insert into posts(author_id,title) select 1+g%200,'P'||g from generate_series(1,1000) g;
insert into comments(post_id,body) select 1+g%1000,'C'||g from generate_series(1,3000) g;
analyze;
