-- A small invented forum about bicycles. `make demo` loads it into SQLite and runs the job on it.
CREATE TABLE questions (
    id INTEGER PRIMARY KEY,
    created_at TIMESTAMP,
    category TEXT,
    title TEXT,
    body TEXT
);

INSERT INTO questions VALUES
(1, '2025-01-04 09:12:00', 'repair', 'How do I fix a flat tire on my bike?', '<p>My rear tire went flat on the way home. How do I take the tube out and patch the puncture?</p>'),
(2, '2025-01-06 18:40:00', 'repair', 'Why do my disc brakes squeal?', '<p>My disc brakes make a loud squealing noise every time I stop. The pads are almost new.</p>'),
(3, '2025-01-09 07:55:00', 'fit', 'How high should my saddle be?', '<p>I am not sure that my saddle is at the right height. How do I find the correct saddle height for my legs?</p>'),
(4, '2025-01-13 12:01:00', 'gear', 'What is the best lock to keep a bike from being stolen?', '<p>I park at the station all day. Is a U-lock safer against thieves than a chain lock?</p>'),
(5, '2025-01-17 20:20:00', 'repair', 'How often should I lubricate my chain?', '<p>I ride about 100 km a week. How often does the chain need oil?</p>'),
(6, '2025-01-21 10:05:00', 'travel', 'Can I take a bicycle on a plane?', '<p>I am flying to Spain and want to bring my bicycle. How do I pack it for the airline?</p>'),
(7, '2025-01-26 16:47:00', 'gear', 'Are carbon frames worth the money?', '<p>They cost twice as much as aluminium. Would a weekend rider notice?</p>'),
(8, '2025-02-01 08:30:00', 'riding', 'Teaching a five-year-old to ride', '<p>Should my daughter start on a balance bike or with training wheels?</p>'),
(9, '2025-02-03 19:14:00', 'repair', 'Seatpost is stuck in the frame', '<p>The post has seized inside an old steel frame and will not turn. Penetrating spray did nothing.</p>'),
(10, '2025-02-08 13:22:00', 'gear', 'What tire pressure should I use on a road bike?', '<p>I weigh 75 kg and ride 28 mm tires. How much pressure should I pump them to?</p>'),
(11, '2025-02-12 21:09:00', 'repair', 'Why are my disc brakes squealing so loudly?', 'Hi all,

the **disc brakes** squeal with a loud noise whenever I stop, even with new pads.

Thanks in advance!'),
(12, '2025-02-15 11:37:00', 'riding', 'How do I keep my hands warm in winter?', '<p>My fingers go numb with cold after ten minutes. Which gloves keep hands warm below freezing?</p>'),
(13, '2025-02-19 17:58:00', 'electric', 'How should I store an e-bike battery over the winter?', '<p>I will not ride for four months. Should the battery be stored full or half charged?</p>'),
(14, '2025-02-23 09:44:00', 'riding', 'Is it legal to ride on the pavement in London?', NULL),
(15, '2025-03-02 14:26:00', 'repair', 'How can I repair a flat bike tire?', '<blockquote><p><strong>Possible Duplicate:</strong><br><a href="/q/1">An older question</a></p></blockquote><p>I got a puncture and the tire is flat. How do I remove the tube and patch it?</p>'),
(16, '2025-03-05 06:51:00', 'repair', 'Gears skip when I pedal hard uphill', '<p>The derailleur jumps between two cogs under load, but is fine on the stand.</p>'),
(17, '2025-03-09 22:03:00', 'gear', 'When should a helmet be replaced?', '<p>Mine is six years old and has never been in a crash. Does the foam age?</p>'),
(18, '2025-03-14 15:35:00', 'fit', 'How do I find the correct saddle height?', '<p>How high should the saddle be for my leg length? Mine may be at the wrong height.</p>'),
(19, '2025-03-18 10:18:00', 'travel', 'Which route is best from Vienna to Budapest?', '<p>We have five days and would like to stay by the Danube, away from traffic.</p>'),
(20, '2025-03-22 18:29:00', 'electric', 'Display shows error 503 and the motor cuts out', '<p>The assistance stops after a minute and the screen says error 503.</p>'),
(21, '2025-03-27 12:40:00', 'riding', 'What should I eat on a 100 mile ride?', '<p>Last time I ran out of energy with a third still to go.</p>'),
(22, '2025-04-01 08:07:00', 'repair', '[SOLVED] How often do I need to lubricate the chain?', 'I ride around 80 km a week. How often should I put oil on my chain?'),
(23, '2025-04-06 19:52:00', 'gear', 'How bright does a front light need to be on unlit roads?', '<p>Is 400 lumens enough for country lanes at night?</p>'),
(24, '2025-04-10 13:15:00', 'fit', 'Numb wrists after an hour on drop bars', '<p>Could the stem be too long, or do I need thicker tape?</p>'),
(25, '2025-04-15 07:33:00', 'gear', 'Which lock is best to stop my bike being stolen?', '<p>The bike stands at the station all day. Which is safer against thieves, a chain lock or a U-lock?</p>'),
(26, '2025-04-19 16:10:00', 'repair', 'How do I true a wobbling wheel?', '<p>The rim sways by three millimetres. Which spokes do I tighten?</p>'),
(27, '2025-04-24 20:45:00', 'travel', 'Can I bring my bicycle on a plane?', '<p>How should I pack a bicycle for the airline when flying abroad?</p>'),
(28, '2025-04-28 11:27:00', 'riding', 'Dogs chase me on farm roads', '<p>Is it better to sprint away or to stop and stand still?</p>'),
(29, '2025-05-03 09:59:00', 'repair', 'How do I fix a flat tire?', '<p>First puncture on my bike. How do I get the tube out of the tire and patch it?</p>'),
(30, '2025-05-07 14:48:00', 'gear', 'Panniers or a backpack for carrying a laptop?', '<p>I worry that potholes will shake it to pieces on the rack.</p>'),
(31, '2025-05-12 18:16:00', 'electric', 'How to store an e-bike battery during winter', '<p>Is it better to store the battery half charged or full when I will not ride for months?</p>'),
(32, '2025-05-16 10:34:00', 'repair', 'Which way does the left pedal unscrew?', '<p>It will not budge and I fear that I am tightening it.</p>'),
(33, '2025-05-21 21:21:00', 'riding', '🚲🚲🚲', NULL),
(34, '2025-05-25 12:56:00', 'gear', 'Is going tubeless worth the mess?', '<p>Friends swear by sealant, but their garages tell another story.</p>'),
(35, '2025-05-30 17:42:00', 'repair', 'Creaking from the bottom bracket', '<p>One creak for each turn of the cranks, only when I stand up.</p>'),
(36, '2025-06-03 08:25:00', 'travel', 'Wild camping on a tour of Norway', '<p>How far from a house must the tent be, and may I light a stove?</p>');
